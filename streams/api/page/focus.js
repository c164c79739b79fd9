import { useLayoutEffect, useRef } from "preact/hooks";

/** Keeps the focus through a refresh, and moves it when another `place` opens. Returns the reference for the main element. */
export function useFocus(place) {
  const main = useRef();
  const shown = useRef(place);
  const focused = document.activeElement;
  useLayoutEffect(() => {
    if (shown.current !== place) {
      shown.current = place;
      scrollTo(0, 0);
      // A tab stays where it is. Any other link that led here is gone.
      if (!focused.closest("header")) main.current.focus({ preventScroll: true });
    } else if (document.activeElement === document.body) {
      // Some browsers drop the focus of a row that has moved.
      focused.focus({ preventScroll: true });
    }
  });
  return main;
}
