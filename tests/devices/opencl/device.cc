// Makes the first OpenCL device into `tvm.opencl(0)`, for TVM wheels, which can generate OpenCL
// but cannot run it. It is for tests: every call blocks, and there are no images.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <tvm/ffi/cast.h>
#include <tvm/ffi/reflection/registry.h>
#include <tvm/runtime/device_api.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string>
#include <unordered_map>
#include <vector>

#include "thread_storage_scope.h"

namespace relaywatch_tests {

namespace ffi = tvm::ffi;
namespace json = tvm::ffi::json;
namespace rt = tvm::runtime;
using FunctionTable = ffi::Map<ffi::String, rt::FunctionInfo>;

void Require(cl_int status, const std::string& action) {
  if (status != CL_SUCCESS) {
    TVM_FFI_THROW(RuntimeError) << "OpenCL could not " << action << " (status " << status << ")";
  }
}

class OpenCL : public rt::DeviceAPI {
 public:
  cl_device_id device = nullptr;
  cl_context context = nullptr;
  cl_command_queue queue = nullptr;

  // Opened on first use, so that a process that forks an RPC server has no driver threads yet.
  static OpenCL& Get() {
    static OpenCL* only = new OpenCL();
    return *only;
  }

  void SetDevice(DLDevice) override {}

  void GetAttr(DLDevice which, rt::DeviceAttrKind kind, ffi::Any* answer) override {
    if (kind == rt::kExist) *answer = device != nullptr && which.device_id == 0 ? 1 : 0;
  }

  void* AllocDataSpace(DLDevice, size_t bytes, size_t, DLDataType) override {
    cl_int status;
    cl_mem buffer =
        clCreateBuffer(context, CL_MEM_READ_WRITE, std::max<size_t>(bytes, 1), nullptr, &status);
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

  void StreamSync(DLDevice, TVMStreamHandle) override { Require(clFinish(queue), "finish"); }

 protected:
  void CopyDataFromTo(const void* from, size_t from_offset, void* to, size_t to_offset,
                      size_t bytes, DLDevice source, DLDevice destination, DLDataType,
                      TVMStreamHandle) override {
    if (bytes == 0) return;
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
  OpenCL() {
    cl_platform_id platform;
    if (clGetPlatformIDs(1, &platform, nullptr) != CL_SUCCESS) return;
    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, nullptr) != CL_SUCCESS) return;
    cl_int status;
    context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, &status);
    Require(status, "make a context");
    queue = clCreateCommandQueue(context, device, 0, &status);
    Require(status, "make a queue");
  }

  static cl_mem AsBuffer(const void* handle) {
    return static_cast<cl_mem>(const_cast<void*>(handle));
  }

  std::unordered_multimap<size_t, void*> spares_;
  std::unordered_map<void*, size_t> sizes_;
};

class SourceModule : public ffi::ModuleObj {
 public:
  SourceModule(std::string source, FunctionTable functions)
      : source_(std::move(source)), functions_(std::move(functions)) {}

  ~SourceModule() {
    if (program_ != nullptr) clReleaseProgram(program_);
  }

  const char* kind() const override { return "opencl"; }

  int GetPropertyMask() const override {
    return ffi::Module::kBinarySerializable | ffi::Module::kRunnable;
  }

  ffi::String InspectSource(const ffi::String&) const override { return source_; }

  ffi::Optional<ffi::Function> GetFunction(const ffi::String& name) override {
    if (functions_.count(name) == 0) return std::nullopt;
    ffi::Module keep_alive = ffi::GetRef<ffi::Module>(this);
    return ffi::Function::FromPacked([this, keep_alive, name](ffi::PackedArgs given, ffi::Any*) {
      Launch(functions_[name], given);
    });
  }

  ffi::Bytes SaveToBytes() const override {
    json::Object functions;
    for (const auto& [name, info] : functions_) functions.Set(name, info->SaveToJSON());
    json::Object saved{{"source", ffi::String(source_)}, {"functions", functions}};
    return ffi::Bytes(std::string(json::Stringify(saved)));
  }

  static ffi::Module FromSaved(const ffi::Bytes& text) {
    auto saved = json::Parse(std::string(text)).cast<json::Object>();
    FunctionTable functions;
    for (const auto& [name, fields] : saved["functions"].cast<json::Object>()) {
      auto info = ffi::make_object<rt::FunctionInfoObj>();
      info->LoadFromJSON(fields.cast<json::Object>());
      functions.Set(name.cast<ffi::String>(), rt::FunctionInfo(info));
    }
    return FromSource(ffi::Bytes(saved["source"].cast<std::string>()), "cl", functions, {});
  }

  static ffi::Module FromSource(const ffi::Bytes& source, const ffi::String& /*format*/,
                                const FunctionTable& functions, const ffi::Any& /*sources*/) {
    return ffi::Module(ffi::make_object<SourceModule>(std::string(source), functions));
  }

 private:
  // At the first launch, as in TVM's own runtime.
  cl_program Compiled() {
    if (program_ != nullptr) return program_;
    OpenCL& cl = OpenCL::Get();
    // A test can make the device faulty with a few macros.
    const char* prelude = std::getenv("TEST_OPENCL_PRELUDE");
    const std::string whole = std::string(prelude == nullptr ? "" : prelude) + "\n" + source_;
    const char* text = whole.c_str();
    cl_int status;
    cl_program program = clCreateProgramWithSource(cl.context, 1, &text, nullptr, &status);
    Require(status, "read a program");
    if (clBuildProgram(program, 1, &cl.device, "", nullptr, nullptr) != CL_SUCCESS) {
      std::vector<char> log(1 << 20);
      clGetProgramBuildInfo(program, cl.device, CL_PROGRAM_BUILD_LOG, log.size() - 1, log.data(),
                            nullptr);
      clReleaseProgram(program);
      TVM_FFI_THROW(RuntimeError) << "OpenCL build error: " << log.data();
    }
    return program_ = program;
  }

  static void SetArgument(cl_kernel kernel, cl_uint place, DLDataType type, ffi::AnyView value) {
    union {
      void* buffer;
      int64_t integer;
      float single;
      double real;
    } bits;
    size_t bytes = type.bits / 8;
    if (type.code == kDLOpaqueHandle) {
      bits.buffer = value.cast<void*>();
      bytes = sizeof(cl_mem);
    } else if (type.code != kDLFloat) {
      bits.integer = value.cast<int64_t>();
    } else if (type.bits == 32) {
      bits.single = value.cast<float>();
    } else {
      bits.real = value.cast<double>();
    }
    Require(clSetKernelArg(kernel, place, bytes, &bits), "pass an argument");
  }

  void Launch(const rt::FunctionInfo& info, ffi::PackedArgs given) {
    cl_int status;
    cl_kernel kernel = clCreateKernel(Compiled(), info->name.c_str(), &status);
    Require(status, "find " + std::string(info->name));
    const size_t count = info->arg_types.size();
    for (size_t place = 0; place < count; ++place) {
      SetArgument(kernel, place, info->arg_types[place], given[place]);
    }
    rt::LaunchParamConfig launch;
    launch.Init(count, info->launch_param_tags);
    const rt::ThreadWorkLoad work = launch.Extract(given);
    std::vector<size_t> group, total;
    for (size_t axis = 0; axis < launch.work_dim(); ++axis) {
      group.push_back(work.block_dim(axis));
      total.push_back(work.block_dim(axis) * work.grid_dim(axis));
    }
    cl_command_queue queue = OpenCL::Get().queue;
    status = clEnqueueNDRangeKernel(queue, kernel, total.size(), nullptr, total.data(),
                                    group.data(), 0, nullptr, nullptr);
    clFinish(queue);
    clReleaseKernel(kernel);
    Require(status, "launch " + std::string(info->name));
  }

  std::string source_;
  FunctionTable functions_;
  cl_program program_ = nullptr;
};

TVM_FFI_STATIC_INIT_BLOCK() {
  ffi::reflection::GlobalDef registry;
  registry.def("device_api.opencl", []() -> void* {
    return static_cast<rt::DeviceAPI*>(&OpenCL::Get());
  });
  registry.def("ffi.Module.create.opencl", &SourceModule::FromSource);
  registry.def("ffi.Module.load_from_bytes.opencl", &SourceModule::FromSaved);
}

}  // namespace relaywatch_tests
