#pragma once

#include <cstddef>
#include <cstring>
#include <initializer_list>
#include <new>
#include <utility>

#include "nccl_cpp/detail/base/config.hpp"

NCCL_CPP_DETAIL_BEGIN_NAMESPACE
namespace detail {

using MoveItems = void (*)(void* to, void* from, std::size_t bytes) noexcept;

/// Replaces the memory of any kind of `Vector`. Without `move`, it copies the bytes that are used.
[[gnu::noinline]] inline void* reallocate(void* items, std::size_t used, std::size_t bytes,
                                          MoveItems move) {
  void* const moved = ::operator new(bytes);
  if (used != 0) move != nullptr ? move(moved, items, used) : void(std::memcpy(moved, items, used));
  ::operator delete(items);
  return moved;
}

/// The part of `std::vector` that the internals need, for the types that never reach the user. The
/// standard one takes ten times as long to compile, and in header-only mode every file pays that
/// once for each of some fifty element types. Moving an element must not throw.
template <class T>
class Vector {
 public:
  Vector() noexcept = default;
  explicit Vector(std::size_t count) : Vector() { resize(count); }
  Vector(std::initializer_list<T> items) : Vector(items.begin(), items.end()) {}
  [[gnu::noinline]] Vector(const T* first, const T* last) : Vector() {
    reserve(static_cast<std::size_t>(last - first));
    for (; first != last; ++first, ++size_) new (static_cast<void*>(items_ + size_)) T(*first);
  }

  Vector(const Vector& other) : Vector(other.begin(), other.end()) {}
  Vector(Vector&& other) noexcept { swap(other); }
  Vector& operator=(Vector other) noexcept {
    swap(other);
    return *this;
  }
  [[gnu::noinline]] ~Vector() {
    while (size_ > 0) items_[--size_].~T();
    ::operator delete(static_cast<void*>(items_));
  }

  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }
  [[nodiscard]] bool is_full() const noexcept { return size_ == capacity_; }

  [[nodiscard]] T* data() noexcept { return items_; }
  [[nodiscard]] T* begin() noexcept { return items_; }
  [[nodiscard]] T* end() noexcept { return items_ + size_; }
  [[nodiscard]] T& front() noexcept { return *items_; }
  [[nodiscard]] T& back() noexcept { return items_[size_ - 1]; }
  T& operator[](std::size_t index) noexcept { return items_[index]; }

  [[nodiscard]] const T* data() const noexcept { return items_; }
  [[nodiscard]] const T* begin() const noexcept { return items_; }
  [[nodiscard]] const T* end() const noexcept { return items_ + size_; }
  [[nodiscard]] const T& front() const noexcept { return *items_; }
  [[nodiscard]] const T& back() const noexcept { return items_[size_ - 1]; }
  const T& operator[](std::size_t index) const noexcept { return items_[index]; }

  /// No argument may refer to an element, since the elements may move first.
  template <class... Arguments>
  T& emplace_back(Arguments&&... arguments) {
    make_room();
    new (static_cast<void*>(items_ + size_)) T(static_cast<Arguments&&>(arguments)...);
    return items_[size_++];
  }
  void push_back(const T& item) { emplace_back(T(item)); }
  void push_back(T&& item) { emplace_back(static_cast<T&&>(item)); }

  void pop_back() noexcept { items_[--size_].~T(); }

  /// Destroys the elements from `count` on, and keeps the memory.
  void truncate(std::size_t count) noexcept {
    while (size_ > count) items_[--size_].~T();
  }
  void clear() noexcept { truncate(0); }

  void erase(T* first, T* last) noexcept {
    if (first == last) return;
    while (last != end()) *first++ = static_cast<T&&>(*last++);
    truncate(static_cast<std::size_t>(first - begin()));
  }
  void erase(T* item) noexcept { erase(item, item + 1); }

  void resize(std::size_t count) {
    truncate(count);
    reserve(count);
    for (; size_ < count; ++size_) new (static_cast<void*>(items_ + size_)) T();
  }

  void reserve(std::size_t count) {
    if (count > capacity_) grow(count);
  }

  /// After this, adding one element allocates nothing.
  void make_room() {
    if (is_full()) grow(2 * size_ + 1);
  }

  void swap(Vector& other) noexcept {
    T* const items = items_;
    items_ = other.items_;
    other.items_ = items;
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
  }

 private:
  // NOLINTNEXTLINE(bugprone-sizeof-expression): an element may be a pointer.
  static constexpr std::size_t item_bytes = sizeof(T);

  [[gnu::cold]] static void move_items(void* to, void* from, std::size_t bytes) noexcept {
    T* const items = static_cast<T*>(from);
    for (std::size_t i = 0; i < bytes / item_bytes; ++i) {
      new (static_cast<void*>(static_cast<T*>(to) + i)) T(static_cast<T&&>(items[i]));
      items[i].~T();
    }
  }

  void grow(std::size_t count) {
    MoveItems move = nullptr;
    if constexpr (!__is_trivially_copyable(T)) move = move_items;
    items_ = static_cast<T*>(
        reallocate(static_cast<void*>(items_), size_ * item_bytes, count * item_bytes, move));
    capacity_ = count;
  }

  T* items_ = nullptr;
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
};

}  // namespace detail
NCCL_CPP_DETAIL_END_NAMESPACE
