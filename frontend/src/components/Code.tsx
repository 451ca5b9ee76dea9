import type { ComponentChildren } from "preact";
import Prism from "prismjs/components/prism-core";
import "prismjs/components/prism-python";

// Prism would otherwise rewrite the page's <code> elements by itself.
Prism.manual = true;

/** Turns Prism's tokens into elements and text, so that nothing in the code is read as HTML. */
function elements(tokens: Prism.TokenStream): ComponentChildren {
  if (typeof tokens === "string") return tokens;
  if (Array.isArray(tokens)) return tokens.map(elements);
  return <span class={`token-${tokens.type}`}>{elements(tokens.content)}</span>;
}

/** A block of Python with its syntax highlighted. */
export function Code({ code }: { code: string }) {
  return (
    <pre class="code">
      <code>{elements(Prism.tokenize(code, Prism.languages.python ?? {}))}</code>
    </pre>
  );
}
