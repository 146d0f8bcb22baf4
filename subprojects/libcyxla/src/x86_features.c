/* Which instructions this CPU runs, under the names that LLVM gives them. */
#include <cpuid.h>
#include <string.h>

#include "error.h"

enum { EAX, EBX, ECX, EDX };
/* The register files that the operating system must save, as bits of XCR0. */
enum { PLAIN = 0, YMM = 0x6, ZMM = 0xe6, APX = 1 << 19 };
#define EXTENDED 0x80000001u

static const struct {
  char name[20];
  uint32_t leaf;
  uint8_t subleaf, word, bit;
  uint32_t state;
} features[] = {
    {"cx8", 1, 0, EDX, 8, PLAIN},
    {"cmov", 1, 0, EDX, 15, PLAIN},
    {"mmx", 1, 0, EDX, 23, PLAIN},
    {"fxsr", 1, 0, EDX, 24, PLAIN},
    {"sse", 1, 0, EDX, 25, PLAIN},
    {"sse2", 1, 0, EDX, 26, PLAIN},
    {"sse3", 1, 0, ECX, 0, PLAIN},
    {"pclmul", 1, 0, ECX, 1, PLAIN},
    {"ssse3", 1, 0, ECX, 9, PLAIN},
    {"fma", 1, 0, ECX, 12, YMM},
    {"cx16", 1, 0, ECX, 13, PLAIN},
    {"sse4.1", 1, 0, ECX, 19, PLAIN},
    {"sse4.2", 1, 0, ECX, 20, PLAIN},
    {"crc32", 1, 0, ECX, 20, PLAIN},
    {"movbe", 1, 0, ECX, 22, PLAIN},
    {"popcnt", 1, 0, ECX, 23, PLAIN},
    {"xsave", 1, 0, ECX, 26, PLAIN},
    {"avx", 1, 0, ECX, 28, YMM},
    {"f16c", 1, 0, ECX, 29, YMM},
    {"bmi", 7, 0, EBX, 3, PLAIN},
    {"avx2", 7, 0, EBX, 5, YMM},
    {"bmi2", 7, 0, EBX, 8, PLAIN},
    {"avx512f", 7, 0, EBX, 16, ZMM},
    {"evex512", 7, 0, EBX, 16, ZMM},
    {"avx512dq", 7, 0, EBX, 17, ZMM},
    {"adx", 7, 0, EBX, 19, PLAIN},
    {"avx512ifma", 7, 0, EBX, 21, ZMM},
    {"avx512cd", 7, 0, EBX, 28, ZMM},
    {"avx512bw", 7, 0, EBX, 30, ZMM},
    {"avx512vl", 7, 0, EBX, 31, ZMM},
    {"avx512vbmi", 7, 0, ECX, 1, ZMM},
    {"avx512vbmi2", 7, 0, ECX, 6, ZMM},
    {"gfni", 7, 0, ECX, 8, PLAIN},
    {"vpclmulqdq", 7, 0, ECX, 10, YMM},
    {"avx512vnni", 7, 0, ECX, 11, ZMM},
    {"avx512bitalg", 7, 0, ECX, 12, ZMM},
    {"avx512vpopcntdq", 7, 0, ECX, 14, ZMM},
    {"avx512vp2intersect", 7, 0, EDX, 8, ZMM},
    {"avx512fp16", 7, 0, EDX, 23, ZMM},
    {"avxvnni", 7, 1, EAX, 4, YMM},
    {"avx512bf16", 7, 1, EAX, 5, ZMM},
    {"avxifma", 7, 1, EAX, 23, YMM},
    {"avxvnniint8", 7, 1, EDX, 4, YMM},
    {"avxneconvert", 7, 1, EDX, 5, YMM},
    {"avxvnniint16", 7, 1, EDX, 10, YMM},
    {"avx10.1", 7, 1, EDX, 19, ZMM},
    {"egpr", 7, 1, EDX, 21, APX},
    {"sahf", EXTENDED, 0, ECX, 0, PLAIN},
    {"lzcnt", EXTENDED, 0, ECX, 5, PLAIN},
    {"sse4a", EXTENDED, 0, ECX, 6, PLAIN},
    {"prfchw", EXTENDED, 0, ECX, 8, PLAIN},
    {"xop", EXTENDED, 0, ECX, 11, YMM},
    {"fma4", EXTENDED, 0, ECX, 16, YMM},
    {"tbm", EXTENDED, 0, ECX, 21, PLAIN},
    {"64bit", EXTENDED, 0, EDX, 29, PLAIN},
};

static uint32_t ask(uint32_t leaf, uint32_t subleaf, int word) {
  unsigned words[4] = {0};
  __get_cpuid_count(leaf, subleaf, &words[EAX], &words[EBX], &words[ECX], &words[EDX]);
  return words[word];
}

/* In a virtual machine each cpuid costs microseconds, so every answer is remembered. */
static uint32_t remember(_Atomic uint64_t *memory, uint32_t leaf, uint32_t subleaf, int word) {
  if (!*memory) *memory = (uint64_t)1 << 32 | ask(leaf, subleaf, word);
  return (uint32_t)*memory;
}

static int has(size_t index) {
  static _Atomic uint64_t answers[4][4];
  uint32_t leaf = features[index].leaf, subleaf = features[index].subleaf, saved = 0;
  int row = leaf == 1 ? 0 : leaf == 7 ? 1 + (int)subleaf : 3, word = features[index].word;
  if (remember(&answers[0][ECX], 1, 0, ECX) >> 27 & 1) /* OSXSAVE */
    __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  return (remember(&answers[row][word], leaf, subleaf, word) >> features[index].bit & 1) &&
         (saved & features[index].state) == features[index].state;
}

uint64_t cyxla_cpu_model(void) { return (uint64_t)ask(0, 0, EBX) << 32 | ask(1, 0, EAX); }

int cyxla_cpu_has(const char *feature) {
  for (size_t index = 0; feature && index < CX_COUNT(features); index++)
    if (strcmp(features[index].name, feature) == 0) return has(index);
  return -1;
}
