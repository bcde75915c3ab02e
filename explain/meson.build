explain_sources = files(
  'analyze.c',
  'candidates.c',
  'describe.c',
  'draw.c',
  'facts.c',
  'family.c',
  'report.c',
)
explain_lib = static_library('explain', explain_sources, dependencies: ir_dep)
explain_dep = declare_dependency(link_with: explain_lib, dependencies: passes_dep)
