import htm from "htm";
import { h } from "preact";

/** Whatever is put into such a template becomes text or an attribute's value, so no name is ever read as markup. */
export const html = htm.bind(h);
