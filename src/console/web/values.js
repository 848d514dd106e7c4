// Shows and edits named JSON values: a payload's fields, or a step's outputs.

import { Refusal } from "./api.js";
import { field } from "./dialog.js";
import { h } from "./dom.js";
import { parsed } from "./format.js";
import { code } from "./parts.js";

/** @type {(values: Api.Values) => import("./dom.js").Child} */
export const valuesText = (values) =>
  Object.keys(values).length > 0 &&
  Object.entries(values).map(([name, value]) => h("div", {}, code(`${name} = ${JSON.stringify(value)}`)));

/**
 * `read` gives only what was changed, so a masked value is never sent back as its mask.
 * @param {string} title
 * @param {Api.Values} values
 * @param {string} [addLabel] Lets the person name further values.
 */
export function valuesEditor(title, values, addLabel) {
  /** @type {(() => [string, unknown][])[]} */
  const readers = [];
  const inputs = Object.entries(values).map(([name, value]) => {
    const isText = typeof value === "string";
    const control =
      isText && /[\r\n]/.test(value) ? h("textarea") : h("input", { autocomplete: "off", spellcheck: "false" });
    control.value = isText ? value : JSON.stringify(value);
    const before = control.value;
    readers.push(() => (control.value === before ? [] : [[name, typed(name, control.value, !isText)]]));
    return field(name, control, !isText && 'As JSON: 12.50, true, null or "text".');
  });
  const add = h("button", { type: "button", onclick: addOne }, addLabel);

  function addOne() {
    const [name, value] = [h("input"), h("input")];
    const kind = h("select", {}, h("option", {}, "Text"), h("option", {}, "JSON"));
    readers.push(() =>
      name.value.trim() ? [[name.value.trim(), typed(name.value, value.value, kind.value === "JSON")]] : [],
    );
    add.before(h("div", { class: "named" }, field("Name", name), field("Value", value), field("As", kind)));
    name.focus();
  }

  return {
    view: (inputs.length > 0 || addLabel) && h("fieldset", {}, h("legend", {}, title), inputs, addLabel && add),
    read() {
      const changed = readers.flatMap((read) => read());
      return changed.length ? Object.fromEntries(changed) : undefined;
    },
  };
}

/** @type {(name: string, text: string, isJson: boolean) => unknown} */
function typed(name, text, isJson) {
  const value = isJson ? parsed(text) : text;
  if (value === undefined)
    throw new Refusal(
      "NOT_JSON",
      `The value of ${name} is not JSON. Put text between double quotes. Nothing was sent.`,
    );
  return value;
}
