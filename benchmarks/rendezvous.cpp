// How long 1,024 processes take to meet on loopback and get NCCL's id. It needs no GPU.

#include <sys/wait.h>
#include <nccl_cpp/detail/bootstrap/rendezvous.hpp>

#include <cstdio>
#include <nccl_cpp.hpp>

namespace detail = nccl_cpp::detail;

namespace {

constexpr int ranks = 1024;

void run_rank(const detail::Endpoint& endpoint, int rank) {
  const detail::Deadline deadline(detail::Seconds(60));
  const detail::Rendezvous joined =
      detail::join_rendezvous([&] { return endpoint; }, rank, ranks, deadline);
  if (rank == 0) joined.client->share_id(*joined.assignment.error_state, {});
  joined.client->await_id(joined.assignment, deadline);
}

}  // namespace

int main() try {
  detail::Endpoint endpoint{detail::resolve({"127.0.0.1", 0}, false, detail::Deadline::never()),
                            "token"};
  if (!detail::Socket::listening(endpoint.addresses.front()))
    throw detail::Fault{{}, "no free port"};
  const detail::Deadline clock = detail::Deadline::never();
  for (int rank = ranks - 1; rank >= 0; --rank) {  // Rank 0 last, so that all others have to retry.
    if (fork() != 0) continue;
    run_rank(endpoint, rank);
    return 0;
  }
  int met = 0;
  for (int status = 0; wait(&status) > 0;) met += static_cast<int>(status == 0);
  std::printf("%d of %d processes started, met and ended in %.2f s\n", met, ranks,
              clock.waited().count());
  return met == ranks ? 0 : 1;
} catch (const detail::Fault& fault) {
  std::fprintf(stderr, "%s\n", fault.text.c_str());
  return 1;
}
