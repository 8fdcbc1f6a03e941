// The first OpenCL device, for TVM builds that can generate OpenCL but cannot run it.
// It is for tests: every call blocks, and there are no images.
#pragma once
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlpack/dlpack.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string>
#include <unordered_map>
#include <vector>

namespace relaywatch_tests {

[[noreturn]] void Fail(const std::string& message);  // as this TVM's own kind of exception

inline void Require(cl_int status, const std::string& action) {
  if (status != CL_SUCCESS) Fail("OpenCL could not " + action + ": " + std::to_string(status));
}

struct Driver {
  cl_device_id device = nullptr;
  cl_context context = nullptr;
  cl_command_queue queue = nullptr;

  // Opened on first use, so that a process that forks an RPC server has no driver threads yet.
  static Driver& Get() {
    static Driver* only = new Driver();
    return *only;
  }

  Driver() {
    cl_platform_id platform;
    if (clGetPlatformIDs(1, &platform, nullptr) != CL_SUCCESS) return;
    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, nullptr) != CL_SUCCESS) return;
    cl_int status;
    context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, &status);
    Require(status, "make a context");
    queue = clCreateCommandQueue(context, device, 0, &status);
    Require(status, "make a queue");
  }
};

// What `DeviceAPI` has in common across TVM's versions.
template <typename DeviceAPI>
class Memory : public DeviceAPI {
 public:
  void SetDevice(DLDevice) override {}

  void* AllocDataSpace(DLDevice, size_t bytes, size_t, DLDataType) override {
    cl_int status;
    cl_mem buffer = clCreateBuffer(Driver::Get().context, CL_MEM_READ_WRITE,
                                   std::max<size_t>(bytes, 1), nullptr, &status);
    Require(status, "allocate memory");
    return buffer;
  }

  void FreeDataSpace(DLDevice, void* buffer) override { clReleaseMemObject(AsBuffer(buffer)); }

  // Workspaces are handed out again with their old content, as on TVM's own devices.
  void* AllocWorkspace(DLDevice which, size_t bytes, DLDataType type) override {
    auto spare = spares_.find(bytes);
    if (spare == spares_.end()) {
      void* buffer = AllocDataSpace(which, bytes, 0, type);
      sizes_[buffer] = bytes;
      return buffer;
    }
    void* buffer = spare->second;
    spares_.erase(spare);
    return buffer;
  }

  void FreeWorkspace(DLDevice, void* buffer) override { spares_.emplace(sizes_[buffer], buffer); }

  void StreamSync(DLDevice, void*) override { Require(clFinish(Driver::Get().queue), "finish"); }

 protected:
  static int Exists(DLDevice which) { return Driver::Get().device && which.device_id == 0; }

  void CopyDataFromTo(const void* from, size_t from_offset, void* to, size_t to_offset,
                      size_t bytes, DLDevice source, DLDevice destination, DLDataType,
                      void*) override {
    if (bytes == 0) return;
    cl_command_queue queue = Driver::Get().queue;
    std::vector<char> staged(bytes);
    if (source.device_type == kDLOpenCL) {
      Require(clEnqueueReadBuffer(queue, AsBuffer(from), CL_TRUE, from_offset, bytes,
                                  staged.data(), 0, nullptr, nullptr),
              "read a buffer");
    } else {
      std::memcpy(staged.data(), static_cast<const char*>(from) + from_offset, bytes);
    }
    if (destination.device_type == kDLOpenCL) {
      Require(clEnqueueWriteBuffer(queue, AsBuffer(to), CL_TRUE, to_offset, bytes, staged.data(),
                                   0, nullptr, nullptr),
              "write a buffer");
    } else {
      std::memcpy(static_cast<char*>(to) + to_offset, staged.data(), bytes);
    }
  }

 private:
  static cl_mem AsBuffer(const void* handle) {
    return static_cast<cl_mem>(const_cast<void*>(handle));
  }

  std::unordered_multimap<size_t, void*> spares_;
  std::unordered_map<void*, size_t> sizes_;
};

union Value {
  void* buffer;
  int64_t integer;
  double real;
  float single;
};

struct Signature {
  std::string name;
  std::vector<DLDataType> types;
  std::vector<std::string> axes;  // such as "blockIdx.x". Their extents follow the arguments.
};

class Program {
 public:
  const std::string source;

  explicit Program(std::string text) : source(std::move(text)) {}

  ~Program() {
    if (compiled_ != nullptr) clReleaseProgram(compiled_);
  }

  void Launch(const Signature& signature, std::vector<Value> values) {
    cl_int status;
    cl_kernel kernel = clCreateKernel(Compiled(), signature.name.c_str(), &status);
    Require(status, "find " + signature.name);
    size_t place = 0;
    for (DLDataType type : signature.types) {
      Value value = values[place];
      if (type.code == kDLFloat && type.bits == 32) value.single = values[place].real;
      Require(clSetKernelArg(kernel, place++, type.bits / 8, &value), "pass an argument");
    }
    size_t group[] = {1, 1, 1}, total[] = {1, 1, 1};
    for (const std::string& axis : signature.axes) {
      const size_t extent = values[place++].integer;
      total[axis.back() - 'x'] *= extent;
      if (axis.rfind("threadIdx", 0) == 0) group[axis.back() - 'x'] = extent;
    }
    cl_command_queue queue = Driver::Get().queue;
    status = clEnqueueNDRangeKernel(queue, kernel, 3, nullptr, total, group, 0, nullptr, nullptr);
    clFinish(queue);
    clReleaseKernel(kernel);
    Require(status, "launch " + signature.name);
  }

 private:
  // At the first launch, as in TVM's own runtime.
  cl_program Compiled() {
    if (compiled_ != nullptr) return compiled_;
    Driver& driver = Driver::Get();
    // A test can make the device faulty with a few macros.
    const char* prelude = std::getenv("TEST_OPENCL_PRELUDE");
    const std::string whole = std::string(prelude == nullptr ? "" : prelude) + "\n" + source;
    const char* text = whole.c_str();
    cl_int status;
    cl_program program = clCreateProgramWithSource(driver.context, 1, &text, nullptr, &status);
    Require(status, "read a program");
    if (clBuildProgram(program, 1, &driver.device, "", nullptr, nullptr) != CL_SUCCESS) {
      std::vector<char> log(1 << 20);
      clGetProgramBuildInfo(program, driver.device, CL_PROGRAM_BUILD_LOG, log.size() - 1,
                            log.data(), nullptr);
      clReleaseProgram(program);
      Fail(std::string("OpenCL build error: ") + log.data());
    }
    return compiled_ = program;
  }

  cl_program compiled_ = nullptr;
};

}  // namespace relaywatch_tests
