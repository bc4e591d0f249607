#pragma once

/// Marks what must exist once in a process, also across libraries built with hidden visibility.
/// All of it is in namespace `detail::process` and is never destroyed, so static objects can use it
/// at exit. The tag is this library's version: releases that differ in layout must not share it.
#define NCCL_CPP_DETAIL_SHARED [[gnu::visibility("default"), gnu::abi_tag("v0_1_0")]]
