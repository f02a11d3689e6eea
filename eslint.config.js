import js from '@eslint/js';
import globals from 'globals';

const CONSOLE = 'rest-api/ui/**';
const MARKUP_PARSERS = ['innerHTML', 'outerHTML', 'insertAdjacentHTML', 'setHTMLUnsafe'];

export default [
  { ignores: ['target/', '**/node_modules/'] },
  js.configs.recommended,
  { rules: { eqeqeq: ['error', 'smart'], 'no-var': 'error', 'prefer-const': 'error' } },
  { ignores: [CONSOLE], languageOptions: { globals: globals.node } },
  // The tests hand functions to the browser.
  { files: [CONSOLE, 'tests/browser/**'], languageOptions: { globals: globals.browser } },
  {
    files: [CONSOLE],
    rules: {
      'no-restricted-properties': [
        'error',
        ...MARKUP_PARSERS.map((property) => ({ property, message: "Users' text must stay text. Use h() of dom.js." })),
      ],
    },
  },
];
