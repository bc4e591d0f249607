#pragma once

// The refusals that more than one place makes.
namespace nccl_cpp::detail::refusals {

inline constexpr const char* empty_buffer = "the buffer is empty or moved-from";
inline constexpr const char* empty_communicator = "the communicator is empty, moved-from or closed";
inline constexpr const char* empty_stream = "the stream is empty or moved-from";
inline constexpr const char* empty_window = "the window is empty or moved-from";
inline constexpr const char* const_output = "the output is a view of const memory";
inline constexpr const char* captured_twice = "the stream is already being captured";
inline constexpr const char* counts_overflow = "the sum of the counts overflows";

}  // namespace nccl_cpp::detail::refusals
