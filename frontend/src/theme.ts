/** TensorBoard's colours, for the canvas. styles/base.css has the same ones for the page. */

export interface Theme {
  surface: string;
  text: string;
  muted: string;
  grid: string;
  danger: string;
  runs: string[];
}

export const FONT = 'Roboto, "Noto Sans", "Helvetica Neue", Arial, sans-serif';

const RUN_COLORS = ["#12b5cb", "#e52592", "#f9ab00", "#9334e6", "#7cb342", "#e8710a", "#4285f4"];

export const LIGHT: Theme = {
  surface: "#ffffff",
  text: "#212121",
  muted: "#616161",
  grid: "#eeeeee",
  danger: "#c5221f",
  runs: ["#425066", ...RUN_COLORS],
};

export const DARK: Theme = {
  surface: "#303030",
  text: "#ffffff",
  muted: "#bdbdbd",
  grid: "#434343",
  danger: "#f28b82",
  runs: ["#8e98a3", ...RUN_COLORS],
};

export function runColor(theme: Theme, index: number): string {
  return theme.runs[index % theme.runs.length] ?? theme.text;
}
