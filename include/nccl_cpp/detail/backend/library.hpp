#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "nccl_cpp/detail/base/feature_table.hpp"
#include "nccl_cpp/detail/call/call.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

/// The NCCL behind a backend, and what it can do. That need not be what its header can.
class Library {
 public:
  Library(Version version, std::string path) : version_(version), path_(std::move(path)) {
    for (unsigned i = 0; i < feature_table.size(); ++i) {
      set(static_cast<Feature>(i), release_has(version, static_cast<Feature>(i)));
    }
  }

  [[nodiscard]] Version version() const noexcept { return version_; }
  [[nodiscard]] const std::string& path() const noexcept { return path_; }

  [[nodiscard]] bool has(Feature feature) const noexcept { return (features_ & bit(feature)) != 0; }

  void set(Feature feature, bool present) noexcept {
    features_ = present ? features_ | bit(feature) : features_ & ~bit(feature);
  }

  /// Withdraws a feature whose functions turn out to be missing.
  void confirm(Feature feature, bool found) noexcept { set(feature, found && has(feature)); }

  void require(Feature feature) const {
    if (!has(feature)) refuse(feature);
  }

  /// As `require`, for a feature that also needs the header's types.
  void require_with_header(Feature feature) const {
    if (!has(feature) || !release_has(header_version, feature)) refuse(feature);
  }

  NCCL_CPP_DETAIL_API void require_option(const char* option, Version first) const;

  [[nodiscard]] bool allows(const Call& call) const noexcept {
    bool has_all = true;
    for_each_need(call, [&](Feature feature) { has_all = has_all && has(feature); });
    return has_all;
  }
  void require_for(const Call& call) const {
    for_each_need(call, [&](Feature feature) { require(feature); });
  }

  /// Whether some calls cannot share a group, so that `require_for_group` must see each pair.
  [[nodiscard]] bool limits_groups() const noexcept {
    return has(Feature::groups) && !has(Feature::group_streams);
  }

  void require_for_group(const Call& earlier, const Call& later, bool is_one_launch) const {
    if (earlier.comm != later.comm) return;
    if (earlier.stream != later.stream) require(Feature::group_streams);
    if (has(Feature::repeated_transfers) || !is_one_launch) return;
    // NCCL 2.7 keeps one send and one receive for each peer, and silently drops an earlier one.
    for (int peer = 0; peer < later.context.size; ++peer) {
      if ((earlier.sends_to(peer) && later.sends_to(peer)) ||
          (earlier.receives_from(peer) && later.receives_from(peer))) {
        require(Feature::repeated_transfers);
      }
    }
  }

  [[noreturn, gnu::cold, gnu::noinline]] NCCL_CPP_DETAIL_API void refuse(Feature feature) const;

  /// Refuses a library whose major release is not the header's, since that decides the layout of
  /// every call.
  NCCL_CPP_DETAIL_API void check_major() const;

 private:
  template <class Visit>
  static void for_each_need(const Call& call, const Visit& visit) {
    if (call.operation >= Operation::gather && call.operation != Operation::barrier) {
      visit(Feature::send_recv);
    }
    if (call.is_one_sided()) visit(Feature::one_sided);
    if (call.extras.config != nullptr) visit(Feature::call_config);
    if (call.reduction == ReductionCode::none) return;
    if (call.reduction == ReductionCode::pre_mul_sum) visit(Feature::pre_mul_sum);
    if (call.reduction == ReductionCode::avg) visit(Feature::avg);
    const Type type = call.element.type;
    if (type == Type::uint8 || type == Type::uint32) visit(Feature::unsigned_types);
    if (type == Type::bfloat16) visit(Feature::bfloat16);
    if (type == Type::fp8_e4m3 || type == Type::fp8_e5m2) visit(Feature::fp8);
  }

  static constexpr std::uint64_t bit(Feature feature) noexcept {
    return std::uint64_t{1} << static_cast<unsigned>(feature);
  }

  Version version_;
  std::string path_;
  std::uint64_t features_ = 0;
};

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
