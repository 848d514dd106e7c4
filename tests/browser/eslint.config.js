import js from "@eslint/js";
import globals from "globals";

const message = "Make elements with dom.js, so that users' text stays text.";
const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "write"];

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: ["error", "smart"],
      "prefer-const": "error",
      "no-eval": "error",
      "no-restricted-properties": ["error", ...markup.map((property) => ({ property, message }))],
    },
  },
  { files: ["tests/**"], languageOptions: { globals: globals.node } },
];
