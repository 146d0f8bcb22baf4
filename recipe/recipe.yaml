context:
  version: "0.2.0"
  # The one JAX that every backend's plugin is pinned to.
  jax: "0.10.2"
  # Where build_channel.py puts the wheels that are repackaged.
  wheelhouse: ${{ env.get("CYXLA_WHEELHOUSE", default="../wheelhouse") }}
  library: ${{ "Library/bin/cyxla-0.dll" if win else "lib/libcyxla.0.dylib" if osx else "lib/libcyxla.so.0" }}
  root: ${{ "Library/" if win else "" }}

recipe:
  name: cyxla-split
  version: ${{ version }}

build:
  number: 0

outputs:
  - package:
      name: libcyxla
    source:
      path: ..
    build:
      script:
        - if: win
          then:
            - set CC=clang-cl
            - meson setup _build --prefix="%LIBRARY_PREFIX%" -Dlibdir=lib -Dpython=disabled
          else:
            - meson setup _build ${MESON_ARGS} --prefix="$PREFIX" -Dlibdir=lib -Dpython=disabled
        - meson install -C _build
    requirements:
      build:
        - ${{ compiler('c') }}
        - ${{ stdlib('c') }}
        # Visual Studio gives the headers and libraries, but its compiler cannot build libcyxla.
        - if: win
          then: [clang, lld]
        - meson >=1.3
        - ninja
      run_exports:
        # The ABI only grows, so any later release will do.
        - ${{ pin_subpackage("libcyxla", upper_bound=None) }}
    tests:
      - package_contents:
          files:
            - ${{ library }}
            - ${{ root }}include/cyxla.h
            - ${{ root }}include/cyxla.hpp
            - ${{ root }}lib/libcyxla.a
            - ${{ root }}lib/cmake/cyxla/cyxlaConfig.cmake
            - if: win
              then: Library/lib/cyxla.lib
      - requirements:
          run: [pkg-config]
        script:
          - pkg-config --exact-version=${{ version }} cyxla

  - package:
      name: cyxla
    source:
      path: ..
    build:
      script:
        - if: win
          then:
            - set CC=clang-cl
            - set "PKG_CONFIG_PATH=%LIBRARY_LIB%\pkgconfig"
        - ${{ PYTHON }} -m pip install . --no-deps --no-build-isolation -Csetup-args=-Dsystem_libcyxla=true
      python:
        entry_points:
          - cyxla = cyxla.cli:main
    requirements:
      build:
        - ${{ compiler('c') }}
        - ${{ stdlib('c') }}
        - if: win
          then: [clang, lld]
        - ninja
        - pkg-config
      host:
        - ${{ pin_subpackage("libcyxla", exact=True) }}
        - cython >=3.1
        - meson >=1.3
        - meson-python >=0.18
        - numpy >=2.0
        - pip
        - python
      run:
        - ${{ pin_subpackage("libcyxla", exact=True) }}
        - jax >=0.10.2
        - jaxlib >=0.10.2
        - llvmlite >=0.50
        - ml_dtypes >=0.5
        - numpy >=2.0
        - platformdirs >=4
        - pyelftools >=0.31
        - python
        - rich >=13
        - scipy >=1.14
    tests:
      - script:
          - cyxla compile robertson --engine direct
          - python -c "import cyxla, pathlib, sys; assert pathlib.Path(sys.prefix, '${{ library }}').samefile(cyxla.get_library())"

  # conda-forge has no CPU plugin, so this is the library of the wheel of the same name.
  - package:
      name: xla-cpu-pjrt
      version: "0.0.1"
    source:
      - if: aarch64
        then:
          path: ${{ wheelhouse }}/xla_cpu_pjrt-0.0.1-py3-none-manylinux_2_27_aarch64.whl
          sha256: 8f613be6e891858f40d64f9799319502fff42689661944fc18a6ffd8210b30c9
          file_name: plugin.whl
        else:
          path: ${{ wheelhouse }}/xla_cpu_pjrt-0.0.1-py3-none-manylinux_2_27_x86_64.whl
          sha256: 55837b6b7b47daa717f2d9a5a03563ea0ceaa338d06a81a1e2d3f060d960decc
          file_name: plugin.whl
    build:
      skip: not linux
      script:
        - mkdir -p "$PREFIX/lib"
        - unzip -j plugin.whl '*/xla_cpu_pjrt.so' -d "$PREFIX/lib/pjrt"
      dynamic_linking:
        binary_relocation: false
    requirements:
      build: [unzip]
    tests:
      - package_contents:
          files: [lib/pjrt/xla_cpu_pjrt.so]
    about:
      summary: OpenXLA's PJRT plugin for the CPU
      license: Apache-2.0

  # Nor has it a jaxlib for Windows, so this is JAX's own wheel.
  - package:
      name: jaxlib
      version: ${{ jax }}
    source:
      path: ${{ wheelhouse }}/jaxlib-${{ jax }}-cp312-cp312-win_amd64.whl
      sha256: 4b08f5fbc596b83f76308181863996f93d901d1f09cfd4e130a65c1998e1b371
      file_name: jaxlib-${{ jax }}-cp312-cp312-win_amd64.whl
    build:
      skip: not win
      string: cpu_py312_wheel_0
      script:
        - ${{ PYTHON }} -m pip install --no-deps --no-index --find-links . jaxlib
    requirements:
      host: [pip, python 3.12.*]
      run: [ml_dtypes >=0.5, numpy >=2.0, python, scipy >=1.14]
    tests:
      - python:
          imports: [jaxlib.xla_client]
    about:
      summary: JAX's compiled library, for the CPU
      license: Apache-2.0

  # No CPU plugin exists for macOS or Windows. There the direct engine runs alone.
  - package:
      name: cyxla-cpu
    requirements:
      run:
        - cyxla ==${{ version }}
        - jax ==${{ jax }}
        - jaxlib ==${{ jax }} cpu*
        - if: linux
          then: ${{ pin_subpackage("xla-cpu-pjrt", exact=True) }}
    tests:
      - script:
          - if: linux
            then: cyxla bench robertson | grep -E "^pjrt +C"
            else: cyxla bench robertson

  # conda-forge's CUDA jaxlib holds the plugin and its kernels.
  - package:
      name: cyxla-cuda12
    build:
      skip: not linux
    requirements:
      run:
        - cyxla ==${{ version }}
        - jax ==${{ jax }}
        - jaxlib ==${{ jax }} cuda12*
    tests:
      - script:
          - cyxla info | grep xla_cuda_plugin.so

  # The next two are completed by an extra of JAX, which pins the plugin that matches jaxlib.
  - package:
      name: cyxla-rocm
    build:
      skip: not (linux and x86_64)
    requirements:
      run:
        - cyxla ==${{ version }}
        - jax ==${{ jax }}
        - jaxlib ==${{ jax }} cpu*
        - pip
    tests:
      - script:
          - cyxla info | grep -F 'pip install "jax[rocm7-local]==${{ jax }}"'
          - cyxla compile robertson --platform rocm
    about:
      summary: cyxla for AMD GPUs. The plugin and ROCm 7 must be added.
      description: |
        conda-forge has no ROCm plugin. Install ROCm 7 on the system, and then run:
        pip install "jax[rocm7-local]==${{ jax }}"

  - package:
      name: cyxla-tpu
    build:
      skip: not (linux and x86_64)
    requirements:
      run:
        - cyxla ==${{ version }}
        - jax ==${{ jax }}
        - jaxlib ==${{ jax }} cpu*
        - pip
        - requests
    tests:
      - script:
          - cyxla info | grep -F 'pip install "jax[tpu]==${{ jax }}"'
    about:
      summary: cyxla for TPUs. libtpu must be added.
      description: |
        libtpu is under Google Cloud's terms, so it is not in this package. On a TPU host, run:
        pip install "jax[tpu]==${{ jax }}"

about:
  summary: Run JAX functions from C and Cython, in nanoseconds and without the GIL
  license: Apache-2.0
