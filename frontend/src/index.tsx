import { render as mount } from "preact";
import { App } from "./components/App";
import { pageFonts } from "./host/page";

/** The bundled style sheets; build.mjs fills this in. */
declare const STYLES: string;

/** Starts the tab. TensorBoard calls this in the plugin's frame, and a report in its own page. */
export function render(): void {
  const style = document.createElement("style");
  style.textContent = pageFonts() + STYLES;
  document.head.append(style);
  document.documentElement.lang = "en";
  document.title ||= "LR Curve";
  mount(<App />, document.body.appendChild(document.createElement("div")));
}
