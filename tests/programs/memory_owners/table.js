// Most of its memory is 800 MiB from loadBuffers or loadArrays. The other modes are for V8's flags.
function loadBuffers() {
  const buffers = [];
  while (buffers.length < 100) buffers.push(Buffer.alloc(8 << 20, 1));
  return buffers;
}

function loadArrays() {
  const arrays = [];
  while (arrays.length < 100) arrays.push(new Array(1 << 20).fill(1));
  return arrays;
}

function makeGarbage() {
  const recent = [];
  for (let i = 0; i < 3e6; i++) recent[i % 2e5] = { i, list: [i, i, i, i] };
  return recent;
}

const modes = {
  buffers: loadBuffers,
  arrays: loadArrays,
  garbage: makeGarbage,
  wasm: () => [new WebAssembly.Memory({ initial: 1, maximum: 16 })],
};
globalThis.kept = modes[process.argv[2]]();
console.log(kept.length);
