frontend_sources = files(
  'read_ir.c',
  'read_words.c',
)
frontend_lib = static_library('frontend', frontend_sources, dependencies: ir_dep)
frontend_dep = declare_dependency(link_with: frontend_lib, dependencies: ir_dep)
