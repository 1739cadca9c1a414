// All that an app needs to use a tfface bundle.
import { Tensor, loadAndCompile, loadLiteRt } from "@litertjs/core";

async function run(model, inputs) {
  const outputs = Object.entries(await model.run(inputs));
  const values = outputs.map(([name, tensor]) => [name, tensor.toTypedArray().slice()]);
  outputs.forEach(([, tensor]) => tensor.delete());
  return Object.fromEntries(values);
}

export async function openBundle(folder, wasmFolder) {
  const response = await fetch(`${folder}/bundle.json`);
  if (!response.ok) throw new Error(`There is no bundle in ${folder}/. Make one with tfface export --format=bundle.`);
  const settings = await response.json();
  await loadLiteRt(wasmFolder);
  const open = (name) => loadAndCompile(`${folder}/${name}.tflite`, { accelerator: "wasm" });
  const [detector, recognizer] = [await open("detector"), await open("recognizer")];
  const buffer = new Uint8Array(4 * settings.frame_pixels);

  /** The faces in an ImageData of up to settings.frame_pixels, the main one first. */
  async function faces(image, most = Infinity) {
    buffer.set(image.data);
    const frame = new Tensor(buffer, [settings.frame_pixels, 4]);
    const size = new Tensor(Int32Array.of(image.width, image.height), [2]);
    const found = await run(detector, { frame, size });
    const results = [];
    for (let row = 0; row < most && found.scores[row] > 0; row++) {
      const landmarks = new Tensor(found.landmarks.slice(10 * row, 10 * row + 10), [5, 2]);
      const box = found.boxes.slice(4 * row, 4 * row + 4);
      results.push({ box, ...(await run(recognizer, { frame, size, landmarks })) });
      landmarks.delete();
    }
    [frame, size].forEach((tensor) => tensor.delete());
    return results;
  }

  /** `same` is null if the faces are too poor to tell, or the model has no threshold. */
  function compare(a, b) {
    const cosine = a.embedding.reduce((sum, value, place) => sum + value * b.embedding[place], 0);
    const isUsable = Math.min(a.quality[0], b.quality[0]) >= settings.quality_floor;
    if (!isUsable || settings.threshold === null) return { cosine, same: null };
    const lean = Math.min(a.lean[0], b.lean[0]);
    const threshold = settings.threshold + lean * (settings.camera_threshold - settings.threshold);
    const shared = a.poorness[0] * b.poorness[0];
    if ((cosine - shared) / (1 - shared) > threshold) return { cosine, same: true };
    return { cosine, same: cosine > threshold ? null : false };
  }

  return { settings, faces, compare };
}
