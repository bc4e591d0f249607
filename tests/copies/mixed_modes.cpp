// A communicator, a Group and a call inside it come from files of either mode, in each combination.

#include <cstdio>
#include <initializer_list>

#include "mode.hpp"

namespace {

const Mode* grouper = nullptr;
const Mode* caller = nullptr;

void cancelled_sum(Rank& rank) { grouper->in_group(true, caller->sum, rank); }
void launched_sum(Rank& rank) { grouper->in_group(false, caller->sum, rank); }

}  // namespace

int main() {
  int failures = 0;
  const auto modes = {&header_only, &separate};
  for (const Mode* maker : modes) {
    for (const Mode* of_group : modes) {
      for (const Mode* of_call : modes) {
        grouper = of_group;
        caller = of_call;
        const int cancelled = maker->run(cancelled_sum);
        const int launched = maker->run(launched_sum);
        std::printf("%s communicator, %s group, %s call: %d if cancelled, %d if launched\n",
                    maker->name, grouper->name, caller->name, cancelled, launched);
        if (cancelled != 1 || launched != 2) ++failures;
      }
    }
  }
  return failures == 0 ? 0 : 1;
}
