// TVM's wheel has headers that include this one, and leaves it out. The device never streams a
// tensor, so the names only have to exist.
#pragma once
#include <cstddef>

namespace tvm {
namespace support {

class Stream {
 public:
  template <typename T> void Write(const T&);
  template <typename T> bool Read(T*);
  template <typename T> void WriteArray(const T*, size_t);
  template <typename T> bool ReadArray(T*, size_t);
  size_t Write(const void*, size_t);
  size_t Read(void*, size_t);
};

}  // namespace support
}  // namespace tvm
