/** Prism's core is the package without the languages that its main file brings along. */
declare module "prismjs/components/prism-core" {
  import Prism = require("prismjs");
  export = Prism;
}

declare module "prismjs/components/prism-python";
