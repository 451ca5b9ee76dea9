/** TensorBoard's colours, for the canvas. styles/base.css has the same ones for the page. */

export interface Theme {
  surface: string;
  text: string;
  muted: string;
  grid: string;
  /** The first runs' colours: TensorBoard's own, and then some that differ clearly from them. */
  runs: string[];
  /** The range of lightness for the colours after those, from 0 to 1. */
  lightness: [low: number, high: number];
  /** The least opacity at which a thin line can still be followed on `surface`. */
  faintest: number;
}

export const FONT = 'Roboto, "Noto Sans", "Helvetica Neue", Arial, sans-serif';

export const LIGHT: Theme = {
  surface: "#ffffff",
  text: "#212121",
  muted: "#5a5a5a",
  grid: "#eeeeee",
  runs: [
    ...["#425066", "#12b5cb", "#e52592", "#f9ab00", "#9334e6", "#7cb342", "#e8710a", "#2f6fed"],
    ...["#00796b", "#8d5524", "#f08cb8", "#a995e8", "#800f45", "#8f8a00"],
  ],
  lightness: [0.48, 0.74],
  faintest: 0.42,
};

export const DARK: Theme = {
  surface: "#303030",
  text: "#ffffff",
  muted: "#c8c8c8",
  grid: "#434343",
  runs: [
    ...["#aab4c0", "#12b5cb", "#f2449f", "#f9ab00", "#b46cf5", "#7cb342", "#f2762e", "#5c8dff"],
    ...["#5fe3b8", "#bf9470", "#ffb3d1", "#cfc2ff", "#c9718c", "#e3e36b"],
  ],
  lightness: [0.64, 0.82],
  faintest: 0.5,
};

/** The angle in degrees at which successive hues stay as far apart as they can. */
const GOLDEN_ANGLE = 137.508;

/** Returns the colour of a run's `swatch`. No two swatches have the same colour. */
export function runColor({ runs, lightness: [low, high] }: Theme, swatch: number): string {
  const lightness = low + (high - low) * ((swatch * Math.SQRT2) % 1);
  const hue = (swatch * GOLDEN_ANGLE) % 360;
  return runs[swatch] ?? `oklch(${lightness.toFixed(3)} 0.15 ${hue.toFixed(1)})`;
}
