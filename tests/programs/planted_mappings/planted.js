function plant() {
  return Buffer.alloc(48 << 20);
}

globalThis.kept = plant();
