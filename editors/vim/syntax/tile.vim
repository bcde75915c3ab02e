" Highlighting for Tile.
if exists('b:current_syntax')
  finish
endif

syntax keyword tileKeyword const fn kernel schedule on when out inout let var for parallel in if else return where interleaved
syntax keyword tileOperator as and or not
syntax keyword tileConstant true false inf None
syntax keyword tileType bool i4 u4 i8 u8 i16 u16 i32 u32 i64 u64 f16 bf16 f32 f64 tf32 fp8e4m3 fp8e5m2 fp4e2m1 ue4m3 ue8m0
syntax keyword tileFunction range tiles zeros full arange bitcast reshape matmul scaled atomic_add cdiv sum min max argmin argmax cumsum
syntax keyword tileFunction abs floor round isnan exp exp2 log log2 sqrt rsqrt tanh sigmoid erf sin cos
syntax match tileNumber '\v<0[xX]\x+>|(<\d+\.?\d*|\.\d+)([eE][+-]?\d+)?'
syntax match tileComment '#.*' contains=@Spell

highlight default link tileKeyword Keyword
highlight default link tileOperator Operator
highlight default link tileConstant Constant
highlight default link tileType Type
highlight default link tileFunction Function
highlight default link tileNumber Number
highlight default link tileComment Comment

let b:current_syntax = 'tile'
