import { openBundle } from "./bundle.js";

const $ = (selector, parent = document) => parent.querySelector(selector);
const say = (text) => ($("[role=status]").textContent = text);
const WORDS = new Map([[true, "same person"], [false, "different people"], [null, "cannot tell"]]);

export const photos = [];
let reference = null;

const bundle = await openBundle("bundle", "node_modules/@litertjs/core/wasm/").catch((error) => {
  say(error.message);
  throw error;
});

/** Draws a picture, and returns its main face with a box drawn around it. */
async function show(picture, width, height, canvas) {
  const scale = Math.min(1, Math.sqrt(bundle.settings.frame_pixels / (width * height)));
  [canvas.width, canvas.height] = [Math.floor(width * scale), Math.floor(height * scale)];
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context.imageSmoothingQuality = "high";
  context.drawImage(picture, 0, 0, canvas.width, canvas.height);
  const [face] = await bundle.faces(context.getImageData(0, 0, canvas.width, canvas.height), 1);
  Object.assign(context, { strokeStyle: "gold", lineWidth: canvas.width / 100 });
  if (face) context.strokeRect(...face.box);
  return face;
}

function describe(face) {
  if (!face) return "no face";
  if (!reference) return "add a photo to compare with";
  const { cosine, same } = bundle.compare(reference, face);
  return face === reference ? "the reference" : `${WORDS.get(same)} (${cosine.toFixed(2)})`;
}

function compareWith(chosen) {
  reference = chosen ?? reference;
  for (const { face, figure } of photos) {
    $("strong", figure).textContent = describe(face);
    $("button", figure).ariaPressed = face === reference;
  }
}

$("[type=file]").onchange = async ({ target }) => {
  const unread = [];
  for (const file of [...target.files]) {
    const picture = await createImageBitmap(file).catch(() => void unread.push(file.name));
    if (!picture) continue;
    const figure = $("figure", document.importNode($("template").content, true));
    const face = await show(picture, picture.width, picture.height, $("canvas", figure));
    picture.close();
    $("span", figure).textContent = $("button", figure).ariaLabel = file.name;
    $("button", figure).onclick = () => compareWith(face);
    photos.push({ face, figure });
    $("main").append(figure);
    compareWith(reference ?? face);
    say(`Reading ${file.name}`);
  }
  say(`Compared ${photos.length} photo(s).${unread.length ? ` Could not read ${unread.join(", ")}.` : ""}`);
};

$("[type=checkbox]").onchange = async ({ target }) => {
  if (!target.checked) return;
  const video = Object.assign(document.createElement("video"), { muted: true, playsInline: true });
  try {
    video.srcObject = await navigator.mediaDevices.getUserMedia({ video: true });
    await video.play();
    $("#live").hidden = false;
    while (target.checked) {
      const face = await show(video, video.videoWidth, video.videoHeight, $("#live canvas"));
      $("#live figcaption").textContent = describe(face);
      await new Promise(requestAnimationFrame);
    }
  } catch (error) {
    say(`The webcam did not work: ${error.message}`);
  }
  video.srcObject?.getTracks().forEach((track) => track.stop());
  [target.checked, $("#live").hidden] = [false, true];
};

$("fieldset").disabled = false;
say("Ready.");
