import { useLayoutEffect, useRef } from "preact/hooks";
import { choose } from "../address.js";
import { html } from "../html.js";

const PAUSE_MS = 350;

/**
 * An input for a choice in the address. `changes(text)` gives the choices that its text stands for.
 * While someone types, nothing rewrites it, and all their typing makes one step behind Back.
 */
export function Field({ value, changes, ...attributes }) {
  const input = useRef();
  const state = useRef({}).current;
  Object.assign(state, { value, changes });
  const show = () => (input.current.value = state.value ?? "");
  const forget = () => {
    clearTimeout(state.timer);
    Object.assign(state, { edited: false, chosen: false, timer: null });
  };

  useLayoutEffect(() => {
    if (!state.edited) show();
  }, [value, attributes.min, attributes.max]);
  useLayoutEffect(() => {
    // Back, or a link, overrules what was typed. The new value is rendered first.
    const overruled = () => {
      forget();
      state.timer = setTimeout(show);
    };
    addEventListener("hashchange", overruled);
    return () => {
      removeEventListener("hashchange", overruled);
      forget();
    };
  }, []);

  const commit = () => {
    clearTimeout(state.timer);
    state.timer = null;
    if (!input.current.validity.valid) return;
    choose(state.changes(input.current.value), state.chosen);
    state.chosen = true;
  };
  const edit = () => {
    clearTimeout(state.timer);
    Object.assign(state, { edited: true, timer: setTimeout(commit, PAUSE_MS) });
  };
  const finish = () => state.edited && state.timer && commit();
  const leave = () => {
    finish();
    forget();
  };
  return html`<input ref=${input} onInput=${edit} onKeyDown=${({ key }) => key === "Enter" && finish()} onBlur=${leave} ...${attributes} />`;
}

/** A field for one choice that is plain text. */
export const TextField = ({ name, label, choices, ...attributes }) => html`
  <${Field} type="search" aria-label=${label} placeholder=${label} autocapitalize="none" spellcheck=${false}
    value=${choices[name]} changes=${(text) => ({ [name]: text.trim() })} ...${attributes} />`;
