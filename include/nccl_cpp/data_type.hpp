#pragma once

#include "nccl_cpp/detail/call/element.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE

/// Specialise this, with a `static constexpr ncclDataType_t value`, to reduce a type of your own
/// that has the representation of one of NCCL's.
template <class T, class Enable>
struct DataTypeOf {};

/// Says whether the NCCL and CUDA headers in use have a type for `T`.
template <class T>
inline constexpr bool has_data_type_v = detail::is_in_header(detail::type_of<T>);

/// Gives NCCL's code for `T`. Integers map by size and sign.
template <class T>
inline constexpr ncclDataType_t data_type_v = detail::data_type<T>();

NCCL_CPP_DETAIL_END_NAMESPACE
