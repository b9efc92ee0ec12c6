// Users' colours, which style/theme.css has as the classes user-0 and so on.

/** How many users can have a colour of their own in one picture. */
export const paletteSize = 12;

/**
 * userColours returns the function that gives a user's classes in one picture. The first users each get a
 * colour that no other has, and the rest are "others". A colour follows from the user's name unless it is taken,
 * so every tab agrees, and a user mostly keeps theirs from one picture to the next.
 * @param {string[]} users the most important first
 * @returns {(user: string) => string}
 */
export function userColours(users) {
  /** @type {string[]} */
  const holders = [];
  const named = users.slice(0, paletteSize).sort();
  // Those whose own colour is still free take it first, so that one clash moves only one user.
  for (const user of named) holders[preferred(user)] ??= user;
  for (const user of named.filter((user) => !holders.includes(user))) {
    let place = preferred(user);
    while (holders[place] !== undefined) place = (place + 1) % paletteSize;
    holders[place] = user;
  }
  return (user) => (holders.includes(user) ? `user user-${holders.indexOf(user)}` : "others");
}

/** @param {string} user */
const preferred = (user) => [...user].reduce((hash, letter) => (hash * 31 + letter.charCodeAt(0)) % 65521, 0) % paletteSize;
