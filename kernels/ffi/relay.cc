// Calls another CPU handler on arrays that a table describes, so that XLA compiles one program for
// every kernel and shape, and the results are written where NumPy wants them.
// jwerm/backends/relay.py writes the table.
#include <algorithm>
#include <cstdint>

#include "xla/ffi/api/c_api.h"

extern "C" XLA_FFI_Handler jwerm_fence;

namespace {

constexpr int kMostArrays = 63;

struct Array {
  std::int64_t dtype;
  void* data;
  std::int64_t rank, dims[5];
};

// The arrays are the arguments, the results, and then each attribute's name and value.
struct Table {
  XLA_FFI_Handler* handler;
  std::int64_t arguments, results, attributes, unused[4];
  Array arrays[kMostArrays];
};

XLA_FFI_ByteSpan text(const Array& array) {
  return {static_cast<const char*>(array.data), std::size_t(array.dims[0])};
}

}  // namespace

extern "C" __attribute__((visibility("default"))) XLA_FFI_Error* jwerm_relay(
    XLA_FFI_CallFrame* frame) {
  const auto* question = frame->extension_start;  // Its type was renamed after jaxlib 0.10.
  if (question && question->type == XLA_FFI_Extension_Metadata) {
    return jwerm_fence(frame);  // XLA asks for the version, which all handlers share.
  }
  Table& table = *static_cast<Table*>(static_cast<XLA_FFI_Buffer*>(frame->args.args[0])->data);

  XLA_FFI_Buffer buffers[kMostArrays];
  void* pointers[kMostArrays];
  const std::int64_t count = table.arguments + table.results;
  for (int i = 0; i < count; ++i) {
    Array& array = table.arrays[i];
    buffers[i] = {XLA_FFI_Buffer_STRUCT_SIZE,
                  nullptr,
                  XLA_FFI_DataType(array.dtype),
                  array.data,
                  array.rank,
                  array.dims};
    pointers[i] = &buffers[i];
  }
  XLA_FFI_ArgType argument_types[kMostArrays];
  XLA_FFI_RetType result_types[kMostArrays];
  std::fill_n(argument_types, kMostArrays, XLA_FFI_ArgType_BUFFER);
  std::fill_n(result_types, kMostArrays, XLA_FFI_RetType_BUFFER);

  XLA_FFI_AttrType kinds[kMostArrays];
  XLA_FFI_ByteSpan names[kMostArrays], texts[kMostArrays], *name_pointers[kMostArrays];
  XLA_FFI_Scalar numbers[kMostArrays];
  void* values[kMostArrays];
  for (int i = 0; i < table.attributes; ++i) {
    const Array& value = table.arrays[count + 2 * i + 1];
    names[i] = text(table.arrays[count + 2 * i]);
    name_pointers[i] = &names[i];
    texts[i] = text(value);
    numbers[i] = {XLA_FFI_DataType(value.dtype), value.data};
    kinds[i] = value.rank ? XLA_FFI_AttrType_STRING : XLA_FFI_AttrType_SCALAR;
    values[i] = value.rank ? static_cast<void*>(&texts[i]) : &numbers[i];
  }

  XLA_FFI_CallFrame own = *frame;
  own.args.size = table.arguments;
  own.args.types = argument_types;
  own.args.args = pointers;
  own.rets.size = table.results;
  own.rets.types = result_types;
  own.rets.rets = pointers + table.arguments;
  own.attrs.size = table.attributes;
  own.attrs.types = kinds;
  own.attrs.names = name_pointers;
  own.attrs.attrs = values;
  XLA_FFI_Error* error = table.handler(&own);
  frame->future = own.future;
  return error;
}
