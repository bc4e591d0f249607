#pragma once

// Everything that needs neither nvcc nor the `Dynamic` or `Host` backend.

#include "nccl_cpp/backend/info.hpp"
#include "nccl_cpp/communicator/communicator.hpp"
#include "nccl_cpp/communicator/group.hpp"
#include "nccl_cpp/communicator/wait_all.hpp"
#include "nccl_cpp/gpu/buffer.hpp"
#include "nccl_cpp/gpu/event.hpp"
#include "nccl_cpp/gpu/stream.hpp"
#include "nccl_cpp/launch/run_ranks.hpp"
#include "nccl_cpp/operations/all_gather.hpp"
#include "nccl_cpp/operations/all_reduce.hpp"
#include "nccl_cpp/operations/all_to_all.hpp"
#include "nccl_cpp/operations/barrier.hpp"
#include "nccl_cpp/operations/broadcast.hpp"
#include "nccl_cpp/operations/gather.hpp"
#include "nccl_cpp/operations/reduce.hpp"
#include "nccl_cpp/operations/reduce_scatter.hpp"
#include "nccl_cpp/operations/scatter.hpp"
#include "nccl_cpp/operations/send_recv.hpp"
