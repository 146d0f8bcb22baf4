# The library's objects are linked in, so that tests reach its insides and its calls to the system.
saved_folder = meson.global_source_root() / 'tests/storage/version1'
if cpu == 'aarch64'
  saved_folder = saved_folder / cpu
endif
saved_define = '-DSAVED_FOLDER="@0@"'.format(fs.as_posix(saved_folder))
common = {
  'dependencies': [xla_abi_dep, system_deps],
  'include_directories': private_includes,
  'objects': libcyxla.extract_all_objects(recursive: false),
}

mocks = []
foreach platform, flag : {'cpu': '-DMOCK_HOST=1', 'cuda': '-DMOCK_GPU', 'tpu': '-DMOCK_HOST=0'}
  mocks += shared_module(
    'mock_' + platform,
    'mock_plugin.c',
    c_args: [private_args, '-DMOCK_PLATFORM="@0@"'.format(platform), flag],
    dependencies: [xla_abi_dep, system_deps],
  )
endforeach

wrapped = []
foreach name : 'calloc malloc free mmap64 mprotect munmap open64 fstat64 pread64 close dlopen dlsym glob64 pthread_create'.split()
  wrapped += '-Wl,--wrap=' + name
endforeach

programs = {'plans': [], 'system': []}
# These fork, and need Linux's linker and /proc. qemu adds threads of its own, and is slow to fork.
if system == 'linux' and not meson.is_cross_build()
  programs += {'faults': ['faults.c'], 'threads': ['pool_checks.c']}
endif
foreach name, more : programs
  program = executable(
    'test_' + name,
    ['test_@0@.c'.format(name), 'samples.c', more],
    c_args: [private_args, saved_define, 'thread' in get_option('b_sanitize') ? '-DUNDER_THREAD_SANITIZER' : []],
    link_args: name == 'faults' ? wrapped : link_args,
    kwargs: common,
  )
  test(name, program, args: mocks, timeout: 300, verbose: true)
endforeach

# tests/fuzz/loader.py builds this with Clang, and gives it seeds.
if '-fsanitize=fuzzer-no-link' in get_option('c_args')
  executable(
    'fuzz_loader',
    ['fuzz_loader.c', 'samples.c'],
    c_args: [saved_define, '-DMOCK_PATH="@0@"'.format(mocks[0].full_path())],
    link_args: '-fsanitize=fuzzer',
    kwargs: common,
  )
endif
