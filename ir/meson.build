base_lib = static_library('base', 'base.c', 'diagnostic.c', include_directories: root)
base_dep = declare_dependency(link_with: base_lib, include_directories: root, dependencies: libm)

ir_sources = files(
  'atom.c',
  'expr.c',
  'ir.c',
  'layout.c',
  'print.c',
  'syntax.c',
  'target.c',
  'verify.c',
  'verify_tensor.c',
  'verify_tir.c',
  'verify_types.c',
)
# Every check waits for these, so they are optimized in any build.
eval_sources = files('apply.c', 'eval.c', 'eval_math.c', 'eval_matmul.c', 'eval_memory.c', 'eval_noise.c', 'number.c')
eval_lib = static_library('eval', eval_sources, dependencies: base_dep, override_options: ['optimization=3'])
ir_lib = static_library('ir', ir_sources, link_whole: eval_lib, dependencies: base_dep)
ir_dep = declare_dependency(link_with: ir_lib, dependencies: base_dep)
