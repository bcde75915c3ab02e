lexer = custom_target(input: 'lexer.re', output: 'lexer.c',
  command: [find_program('re2c'), '-W', '--no-generation-date', '@INPUT@', '-o', '@OUTPUT@'])
# Lemon fails on a conflict.
grammar = custom_target(input: 'grammar.y', output: ['grammar.c', 'grammar.h'],
  command: [find_program('lemon'), '-q', '-d@OUTDIR@', '@INPUT@'])

frontend_sources = files(
  'algebra.c',
  'ast.c',
  'builtins.c',
  'expressions.c',
  'frontend.c',
  'indexing.c',
  'literals.c',
  'operators.c',
  'parse.c',
  'products.c',
  'read_ir.c',
  'read_words.c',
  'regions.c',
  'schedules.c',
  'scope.c',
  'signature.c',
  'source.c',
  'spelling.c',
  'statements.c',
  'terms.c',
)
# Lemon's assertions would abort the host, and its tracing is a mutable global.
frontend_lib = static_library('frontend', frontend_sources, lexer, grammar, c_args: '-DNDEBUG', dependencies: ir_dep)
frontend_dep = declare_dependency(link_with: frontend_lib, dependencies: ir_dep)
