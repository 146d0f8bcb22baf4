#include "machine.h"

/* swapcontext would do, but it makes a system call each way. The frame pointer keeps the old
 * stack, and the unwind notes let debuggers and profilers follow it. */
#ifdef _WIN64

/* Moves the bounds that the thread's block holds to one cx_stack, and those of another there. */
#define SWAP(field, block, out, in) \
  "  mov %gs:" #block ", %r8\n  mov %r8, " #field "(%" #out \
  ")\n" \
  "  mov " #field "(%" #in "), %r8\n  mov %r8, %gs:" #block "\n"
#define SWAP_BOUNDS(out, in) SWAP(8, 8, out, in) SWAP(16, 16, out, in) SWAP(24, 0x1478, out, in)

/* clang-format off */
__asm__(
    ".text\n"
    ".globl cx_switch_stack\n"
    ".p2align 4\n"
    "cx_switch_stack:\n"
    ".seh_proc cx_switch_stack\n"
    "  push %rbp\n"
    "  .seh_pushreg %rbp\n"
    "  mov %rsp, %rbp\n"
    "  .seh_setframe %rbp, 0\n"
    "  .seh_endprologue\n"
    "  push %rdx\n"
    "  push %rcx\n"
    "  mov %rsp, (%rcx)\n"
    SWAP_BOUNDS(rcx, rdx)
    "  mov (%rdx), %rsp\n"
    "  call *%rsi\n"
    "  mov -8(%rbp), %rdx\n"
    "  mov -16(%rbp), %rcx\n"
    SWAP_BOUNDS(rdx, rcx) /* a thread's own stack may have grown */
    "  leave\n"
    "  ret\n"
    ".seh_endproc\n");
/* clang-format on */

#else

__asm__(
#ifdef __APPLE__
    ".text\n"
    ".globl _cx_switch_stack\n"
    ".private_extern _cx_switch_stack\n"
    ".p2align 4\n"
    "_cx_switch_stack:\n"
#else
    ".pushsection .text\n"
    ".globl cx_switch_stack\n"
    ".hidden cx_switch_stack\n"
    ".type cx_switch_stack, %function\n"
    ".p2align 4\n"
    "cx_switch_stack:\n"
#endif
    ".cfi_startproc\n"
#if defined(__x86_64__)
    "  push %rbp\n"
    "  .cfi_def_cfa_offset 16\n"
    "  .cfi_offset %rbp, -16\n"
    "  mov %rsp, %rbp\n"
    "  .cfi_def_cfa_register %rbp\n"
    "  mov %rsp, (%rcx)\n"
    "  mov (%rdx), %rsp\n"
    "  call *%rsi\n"
    "  leave\n"
    "  .cfi_def_cfa %rsp, 8\n"
#else
    "  stp x29, x30, [sp, #-16]!\n"
    "  .cfi_def_cfa_offset 16\n"
    "  .cfi_offset x29, -16\n"
    "  .cfi_offset x30, -8\n"
    "  mov x29, sp\n"
    "  .cfi_def_cfa_register x29\n"
    "  str x29, [x3]\n"
    "  ldr x2, [x2]\n"
    "  mov sp, x2\n"
    "  blr x1\n"
    "  mov sp, x29\n"
    "  ldp x29, x30, [sp], #16\n"
    "  .cfi_def_cfa sp, 0\n"
#endif
    "  ret\n"
    ".cfi_endproc\n"
#ifndef __APPLE__
    ".size cx_switch_stack, . - cx_switch_stack\n"
    ".popsection\n"
#endif
);

#endif

cyxla_status cx_on_stack(cx_mapping stack, cx_stack_task *task, void *argument) {
  if (!stack.size) return task(argument);
  cx_stack own = cx_stack_in(stack), left;
  return cx_switch_stack(argument, task, &own, &left);
}
