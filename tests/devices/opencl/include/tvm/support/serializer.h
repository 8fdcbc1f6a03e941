// See io.h.
#pragma once
#include "io.h"

namespace tvm {
namespace support {

template <typename T, typename = void>
struct Serializer {
  static void Write(Stream*, const T&);
  static bool Read(Stream*, T*);
};

}  // namespace support
}  // namespace tvm
