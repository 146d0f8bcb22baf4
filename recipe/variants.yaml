# What conda-forge's global pinning would give.
c_compiler:
  - { if: linux, then: gcc }
  - { if: osx, then: clang }
  - { if: win, then: vs2022 }
c_stdlib:
  - { if: linux, then: sysroot }
  - { if: osx, then: macosx_deployment_target }
  - { if: win, then: vs }
c_stdlib_version:
  - { if: linux, then: "2.28" }
  - { if: osx, then: "11.0" }
python: ["3.12"]
