#pragma once

#include <unistd.h>

#include <optional>

#include "nccl_cpp/detail/base/hash.hpp"
#include "nccl_cpp/detail/bootstrap/job.hpp"
#include "nccl_cpp/detail/bootstrap/start.hpp"

namespace nccl_cpp {
namespace detail {

inline Endpoint endpoint_of(const Job& job, const Deadline& deadline) {
  if (job.identity.size() > longest_token) {
    throw Fault{Fault::Kind::invalid_argument,
                concat("NCCL_CPP_TOKEN and the launcher's name for the job exceed ", longest_token,
                       " bytes")};
  }
  if (job.root)
    return {resolve(*job.root, !job.on_one_machine.value_or(true), deadline), job.identity};
  return {{Address::on_this_machine(concat("nccl_cpp.", mix(geteuid(), job.identity)))},
          job.identity};
}

}  // namespace detail

/// This process's rank of the job that torchrun, Open MPI, MPICH or Slurm started, or the only rank
/// if none did. It selects the GPU of its local rank, and returns once all ranks have called it.
template <class B = Linked>
Communicator<B> from_launcher(const Options& options = {}, CallSite site = CallSite::current()) {
  const detail::Deadline deadline(options.timeout);
  const detail::Job job = detail::Context{"from_launcher", site}.attempt(
      [] { return detail::JobReader(detail::variable).read(); });
  const detail::Context context{"from_launcher", site, job.rank, job.size};
  detail::Backend& backend = detail::backend_for<B>(context);
  const int device = context.attempt([&] {
    if (!job.local_rank && job.size > 1 && backend.device_count() > 1) {
      context.refuse("there are several GPUs and no local rank to choose by; set LOCAL_RANK");
    }
    return detail::device_for(backend, job.local_rank.value_or(0));
  });
  detail::check_start(backend, job.rank, job.size, device, options, context);
  std::optional<detail::Endpoint> endpoint;
  const auto locate = [&] {
    return endpoint ? endpoint : endpoint = detail::endpoint_of(job, deadline);
  };
  return detail::start<B>(locate, device, options, context, deadline);
}

}  // namespace nccl_cpp
