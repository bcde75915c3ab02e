base_lib = static_library('base', 'base.c', 'diagnostic.c', include_directories: root)
base_dep = declare_dependency(link_with: base_lib, include_directories: root, dependencies: libm)
