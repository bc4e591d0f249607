#pragma once

/// Marks what must exist once in a process, also across libraries built with hidden visibility.
/// All of it is in namespace `detail::process` and is never destroyed, so static objects can use it
/// at exit. Releases that differ in layout must not share it, so such a release takes a new tag.
#define NCCL_CPP_DETAIL_SHARED [[gnu::visibility("default"), gnu::abi_tag("v0_1_0_layout4")]]
