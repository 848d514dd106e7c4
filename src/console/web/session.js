// Who is at the console. It lasts as long as the tab, and never reaches a URL.

export const session = {
  /** @type {Api.Me} */
  me: { name: null, role: "viewer", workflows: null, needs_token: false },
  /** Someone who may read only some workflows is refused the group's status, and the pages made of it. */
  seesGroup: true,

  get token() {
    return sessionStorage.getItem("oncebox.token") ?? "";
  },
  set token(token) {
    sessionStorage.setItem("oncebox.token", token);
  },

  /** The name to journal, where the API knows none. */
  get actor() {
    return sessionStorage.getItem("oncebox.actor") ?? "";
  },
  set actor(name) {
    sessionStorage.setItem("oncebox.actor", name);
  },

  get mayAct() {
    return this.me.role === "operator";
  },
};
