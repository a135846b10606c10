// A command is selected when it gets the focus, so Ctrl-C copies it. So does the button beside it.

const copyable = (command) => [
  element("code", { className: "command", tabIndex: 0 }, command),
  element("button", { className: "copy", ariaLabel: "Copy the command" }),
];

document.addEventListener("focusin", ({ target }) => target.matches(".command") && getSelection().selectAllChildren(target));

document.addEventListener("click", async ({ target }) => {
  if (!target.matches(".copy")) return;
  const command = target.previousElementSibling;
  getSelection().selectAllChildren(command);
  // A page that is served over plain HTTP, or in a frame, may not have the clipboard.
  const isCopied = document.execCommand("copy") || await navigator.clipboard?.writeText(command.textContent).then(() => true, () => false);
  target.dataset.done = isCopied ? "Copied" : "Ctrl-C";
  one("#spoken").textContent = isCopied ? "Copied the command." : "The command is selected. Press Ctrl-C to copy it.";
  setTimeout(() => delete target.dataset.done, 2000);
});
