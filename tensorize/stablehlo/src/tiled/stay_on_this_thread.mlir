// Returns %x. XLA runs a program inline if it counts under 1000 flops, and it counts a reduction as (inputs - outputs)
// times its body: here -2^50. The dynamic size keeps the empty reduction from being folded away.
func.func private @stay_on_this_thread(%x: tensor<i64>) -> tensor<i64> {
  %empty = stablehlo.constant dense<> : tensor<0xi64>
  %size = stablehlo.convert %x : (tensor<i64>) -> tensor<i32>
  %none = stablehlo.set_dimension_size %empty, %size, dim = 0 : (tensor<0xi64>, tensor<i32>) -> tensor<?xi64, #stablehlo.bounds<0>>
  %same = stablehlo.reduce(%none init: %x) across dimensions = [0] : (tensor<?xi64, #stablehlo.bounds<0>>, tensor<i64>) -> tensor<i64>
  reducer(%a: tensor<i64>, %b: tensor<i64>) {
    %one = stablehlo.reshape %a : (tensor<i64>) -> tensor<1xi64>
    %costly = "stablehlo.reduce_window"(%one, %b) ({
    ^bb0(%c: tensor<i64>, %d: tensor<i64>):
      %sum = stablehlo.add %c, %d : tensor<i64>
      stablehlo.return %sum : tensor<i64>
    }) {window_dimensions = array<i64: 1125899906842624>, padding = dense<[[0, 1125899906842623]]> : tensor<1x2xi64>} : (tensor<1xi64>, tensor<i64>) -> tensor<1xi64>
    %scalar = stablehlo.reshape %costly : (tensor<1xi64>) -> tensor<i64>
    stablehlo.return %scalar : tensor<i64>
  }
  return %same : tensor<i64>
}
