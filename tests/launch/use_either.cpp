#include "launch/solo.hpp"

nc::detail::Backend* tested_backend() {
  static const bool solo = is_solo();
  if (solo) return &Solo::get();
  return &nc::detail::BackendOf<nc::Linked>::get();
}
