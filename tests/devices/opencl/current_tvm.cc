// Registers the driver with TVM 0.26 and later.
#include <tvm/ffi/cast.h>
#include <tvm/ffi/reflection/registry.h>
#include <tvm/runtime/device_api.h>

#include "driver.h"
#include "metadata.h"

namespace relaywatch_tests {

namespace ffi = tvm::ffi;
namespace json = tvm::ffi::json;
namespace rt = tvm::runtime;
using FunctionTable = ffi::Map<ffi::String, rt::FunctionInfo>;

void Fail(const std::string& message) { throw ffi::Error("RuntimeError", message, ""); }

struct OpenCL : Memory<rt::DeviceAPI> {
  void GetAttr(DLDevice which, rt::DeviceAttrKind kind, ffi::Any* answer) override {
    if (kind == rt::kExist) *answer = Exists(which);
  }
};

class SourceModule : public ffi::ModuleObj {
 public:
  SourceModule(std::string source, FunctionTable functions)
      : program_(std::move(source)), functions_(std::move(functions)) {}

  const char* kind() const override { return "opencl"; }

  int GetPropertyMask() const override {
    return ffi::Module::kBinarySerializable | ffi::Module::kRunnable;
  }

  ffi::Optional<ffi::Function> GetFunction(const ffi::String& name) override {
    if (functions_.count(name) == 0) return std::nullopt;
    Signature signature{name};
    for (DLDataType type : functions_[name]->arg_types) signature.types.push_back(type);
    for (ffi::String axis : functions_[name]->launch_param_tags) signature.axes.push_back(axis);
    ffi::Module keep_alive = ffi::GetRef<ffi::Module>(this);
    return ffi::Function::FromPacked([=](ffi::PackedArgs given, ffi::Any*) {
      std::vector<Value> values(given.size());
      for (int place = 0; place < given.size(); ++place) {
        values[place].integer = given[place].CopyToTVMFFIAny().v_int64;
      }
      static_cast<const SourceModule*>(keep_alive.get())->program_.Launch(signature, values);
    });
  }

  ffi::Bytes SaveToBytes() const override {
    json::Object functions;
    for (const auto& [name, info] : functions_) functions.Set(name, info->SaveToJSON());
    json::Object saved{{"source", ffi::String(program_.source)}, {"functions", functions}};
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
  mutable Program program_;
  FunctionTable functions_;
};

TVM_FFI_STATIC_INIT_BLOCK() {
  ffi::reflection::GlobalDef registry;
  registry.def("device_api.opencl", []() -> void* {
    static rt::DeviceAPI* only = new OpenCL();
    return only;
  });
  registry.def("ffi.Module.create.opencl", &SourceModule::FromSource);
  registry.def("ffi.Module.load_from_bytes.opencl", &SourceModule::FromSaved);
}

}  // namespace relaywatch_tests
