// Knows nccl_cpp only by its declarations.

#include "boundary/user.hpp"

int main() {
  const auto has_two = [](const nc::Communicator<nc::Host>& comm) { return size_of(comm) == 2; };
  return takes({}) && holds_on_ranks(2, has_two) ? 0 : 1;
}
