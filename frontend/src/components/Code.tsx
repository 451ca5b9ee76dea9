import type { ComponentChildren } from "preact";
import Prism from "prismjs/components/prism-core";
import "prismjs/components/prism-python";

// Prism would otherwise rewrite the page's <code> elements by itself.
Prism.manual = true;

/** Tokens become elements and text nodes, so nothing in the code is ever read as HTML. */
function elements(tokens: Prism.TokenStream): ComponentChildren {
  if (typeof tokens === "string") return tokens;
  if (Array.isArray(tokens)) return tokens.map(elements);
  return <span class={`token-${tokens.type}`}>{elements(tokens.content)}</span>;
}

export function Code({ code }: { code: string }) {
  return (
    <pre class="code">
      <code>{elements(Prism.tokenize(code, Prism.languages.python ?? {}))}</code>
    </pre>
  );
}
