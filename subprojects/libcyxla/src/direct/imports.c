/* The functions that generated code calls: the C library's, and conversions of 16-bit floats.
 *
 * Those travel in the low half of a floating-point register, which C can spell as the low bits of
 * a float. XLA narrows a double by way of float, rounding twice, so we do too. */
#include "direct/imports.h"

#include <string.h>
#include <xla_abi/kernel.h>

static uint32_t bits_of(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static float from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* Drops the low bits, rounding to the nearest and a tie to even. */
static uint32_t round_off(uint32_t bits, unsigned count) {
  return (bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

static XLA_SYSV float float_to_bfloat16(float value) {
  uint32_t bits = bits_of(value);
  bool nan = (bits & 0x7fffffff) > 0x7f800000;
  return from_bits(nan ? bits >> 16 | 0x40 : round_off(bits, 16));
}

static XLA_SYSV float float_to_float16(float value) {
  uint32_t sign = bits_of(value) >> 16 & 0x8000, size = bits_of(value) & 0x7fffffff;
  uint32_t exponent = size >> 23;
  if (size > 0x7f800000) return from_bits(sign | 0x7e00);
  if (exponent > 127 + 15) return from_bits(sign | 0x7c00);
  if (exponent >= 127 - 14) return from_bits(sign | round_off(size - ((127 - 15) << 23), 13));
  if (exponent < 127 - 25) return from_bits(sign);
  return from_bits(sign | round_off((size & 0x7fffff) | 0x800000, 126 - exponent));
}

static XLA_SYSV float float16_to_float(float half) {
  uint32_t sign = (bits_of(half) & 0x8000) << 16, size = bits_of(half) & 0x7fff;
  if (size >= 0x7c00) return from_bits(sign | 0x7f800000 | size << 13);
  if (size >= 0x400) return from_bits(sign | ((size << 13) + ((127 - 15) << 23)));
  return from_bits(sign | bits_of((float)size * 0x1p-24f));
}

static XLA_SYSV float double_to_bfloat16(double value) { return float_to_bfloat16((float)value); }

static XLA_SYSV float double_to_float16(double value) { return float_to_float16((float)value); }

static const struct {
  const char *name;
  cx_function function;
} conversions[] = {
    {"__truncsfbf2", (cx_function)float_to_bfloat16},
    {"__truncdfbf2", (cx_function)double_to_bfloat16},
    {"__truncsfhf2", (cx_function)float_to_float16},
    {"__truncdfhf2", (cx_function)double_to_float16},
    {"__extendhfsf2", (cx_function)float16_to_float},
};

cx_function cx_import(const char *name, bool flush_subnormals) {
  for (size_t index = 0; index < CX_COUNT(conversions); index++)
    if (strcmp(conversions[index].name, name) == 0) return conversions[index].function;
  return cx_system_import(name, flush_subnormals);
}
