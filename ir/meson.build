base_lib = static_library('base', 'base.c', 'diagnostic.c', include_directories: root)
base_dep = declare_dependency(link_with: base_lib, include_directories: root, dependencies: libm)

ir_sources = files(
  'apply.c',
  'atom.c',
  'expr.c',
  'ir.c',
  'layout.c',
  'number.c',
  'print.c',
  'syntax.c',
  'target.c',
)
ir_lib = static_library('ir', ir_sources, dependencies: base_dep)
ir_dep = declare_dependency(link_with: ir_lib, dependencies: base_dep)
