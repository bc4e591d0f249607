#pragma once

#include "support/harness.hpp"

/// Runs `body` for every rank on the calling thread, as a program with one thread for all would.
/// Each rank is a fiber, which runs up to its next `together`. The thread then makes the calls that
/// the ranks passed to it, in one `Group`.
void play_on_one_thread(const std::function<void(Comm&, Stream&)>& body,
                        const nc::Options& options);
