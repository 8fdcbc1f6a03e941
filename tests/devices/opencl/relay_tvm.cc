// Registers the driver with TVM 0.16, whose code generator gives a module that only holds source.
#define DMLC_USE_LOGGING_LIBRARY <tvm/runtime/logging.h>
#include <dmlc/memory_io.h>
#include <tvm/runtime/device_api.h>
#include <tvm/runtime/module.h>
#include <tvm/runtime/registry.h>

#include <map>

#include "driver.h"

namespace relaywatch_tests {

namespace rt = tvm::runtime;

void Fail(const std::string& message) { throw rt::Error(message); }

struct OpenCL : Memory<rt::DeviceAPI> {
  void GetAttr(DLDevice which, rt::DeviceAttrKind kind, rt::TVMRetValue* answer) override {
    if (kind == rt::kExist) *answer = Exists(which);
  }
};

class RunnableModule : public rt::ModuleNode {
 public:
  // Only its saved form tells the kernels' signatures.
  explicit RunnableModule(rt::Module source) : program_(source->GetSource("")) {
    std::string saved, format, key;
    dmlc::MemoryStringStream memory(&saved);
    dmlc::Stream& stream = memory;
    source->SaveToBinary(&stream);
    memory.Seek(0);
    uint64_t count;
    stream.Read(&format);
    for (stream.Read(&count); count > 0; --count) {
      stream.Read(&key);
      Signature& signature = signatures_[key];
      stream.Read(&signature.name);
      signature.name = key;  // the saved one is empty
      stream.Read(&signature.types);
      stream.Read(&signature.axes);
    }
  }

  const char* type_key() const override { return "opencl"; }

  rt::PackedFunc GetFunction(const rt::String& name,
                             const rt::ObjectPtr<rt::Object>& keep_alive) override {
    if (signatures_.count(name) == 0) return nullptr;
    return rt::PackedFunc([this, name, keep_alive](rt::TVMArgs given, rt::TVMRetValue*) {
      std::vector<Value> values(given.size());
      for (int place = 0; place < given.size(); ++place) {
        values[place].integer = given.values[place].v_int64;
      }
      program_.Launch(signatures_[name], values);
    });
  }

 private:
  Program program_;
  std::map<std::string, Signature> signatures_;
};

const bool kRegistered = [] {
  rt::Registry::Register("device_api.opencl").set_body_typed([]() -> void* {
    static rt::DeviceAPI* only = new OpenCL();
    return only;
  });
  const rt::PackedFunc generate = *rt::Registry::Get("target.build.opencl");
  rt::Registry::Register("target.build.opencl", true)
      .set_body([generate](rt::TVMArgs given, rt::TVMRetValue* answer) {
        rt::TVMRetValue source;
        generate.CallPacked(given, &source);
        *answer = rt::Module(rt::make_object<RunnableModule>(source.operator rt::Module()));
      });
  return true;
}();

}  // namespace relaywatch_tests
