# The library's sources are built in, so that the linker can route their allocations to the test.
faults = executable(
  'test_faults',
  ['test_faults.c', sources],
  c_args: private_args,
  dependencies: [xla_abi_dep, system_deps],
  include_directories: private_includes,
  link_args: '-Wl,--wrap=calloc,--wrap=malloc,--wrap=free,--wrap=mmap,--wrap=mmap64,--wrap=munmap,--wrap=mprotect',
)
saved = meson.global_source_root() / 'tests/storage/version1'
foreach name : ['kernels', 'unrolled']
  test('faults and threads, ' + name, faults, args: saved / name + '.cyxla', timeout: 120)
endforeach
