import { render as mount } from "preact";

/** The bundled style sheets; build.mjs fills this in. */
declare const STYLES: string;

/** TensorBoard calls this in the plugin's frame. */
export function render(): void {
  mount(<style>{STYLES}</style>, document.body);
}
