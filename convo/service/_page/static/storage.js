// What the page keeps for this tab. When the service is mounted in another app, the two share one sessionStorage.

const PREFIX = `convo:${location.pathname}:`;

export const storage = {
  get: (name) => sessionStorage.getItem(PREFIX + name),
  set: (name, value) => sessionStorage.setItem(PREFIX + name, value),
  remove: (name) => sessionStorage.removeItem(PREFIX + name),
  clear() {
    for (const key of Object.keys(sessionStorage)) if (key.startsWith(PREFIX)) sessionStorage.removeItem(key);
  },
};
