#pragma once

// All that the public headers call. What is not inline here is defined by `definitions.hpp`.

#include "nccl_cpp/detail/backend/linked.hpp"
#include "nccl_cpp/detail/base/process_state.hpp"
#include "nccl_cpp/detail/call/composed.hpp"
#include "nccl_cpp/detail/call/creation.hpp"
#include "nccl_cpp/detail/call/placement.hpp"
#include "nccl_cpp/detail/call/resources.hpp"
#include "nccl_cpp/detail/call/wait.hpp"

// Programs have come to rely on these, also in the device pass of nvcc.
#ifndef NCCL_CPP_SEPARATE_COMPILATION
#include <condition_variable>
#include <deque>
#include <forward_list>
#include <iterator>
#include <map>
#include <numeric>
#include <set>
#include <thread>
#endif

#if NCCL_CPP_DETAIL_HEADER_ONLY
#include "nccl_cpp/detail/definitions.hpp"
#endif
